"""The table that only this feature reads. The others are with revision 0002, in the store."""

from sqlalchemy import BigInteger, Column, Text

from scenebook.store.schema.tables import metadata, templates

# Each scene's renders since counting began. Triggers add whatever prompt_render_counts gains, so
# the totals never fall, and they follow every writer.
render_totals = metadata.add_table(
    "0003",
    "prompt_render_totals",
    Column("scene", Text, primary_key=True),
    Column("renders", BigInteger, nullable=False),
    Column("errors", BigInteger, nullable=False),
    rights_of=templates,
    dumped=False,
)
render_totals.info["derived"] = True  # an upgrade fills it again, so a downgrade loses nothing
