# Zensical builds the site from this: python -m zensical build --strict, or serve.
site_name: scenebook
site_description: Versioned LLM prompts in your own SQLite or Postgres database.
use_directory_urls: false  # so that the pages also open straight from the disk

theme:
  font: false  # web fonts would come from the network
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - scripts.site_tables:SiteTables
  - toc: {permalink: true, toc_depth: 3}

nav:
  - The four core uses:
      - Overview and install: index.md
      - tutorial.md
      - deploying.md
      - lookup.md
      - migrations.md
      - sql.md
  - Working as a team:
      - team.md
      - Change prompts: [changing.md, git.md, console.md, review.md, variants.md]
      - Try and measure: [calls.md, evaluation.md, usage.md, cost.md]
      - In your application: [replies.md, models.md, frameworks.md, testing.md]
      - Operate: [postgres.md, operations.md, server.md]
  - Reference:
      - concepts.md
      - Writing prompts: [language.md, scene-files.md, guard.md]
      - Interfaces: [commands.md, api.md, schema.md]
      - Moving in: [hard-coded-prompts.md, moving-in.md, formats.md]
      - Optional parts: [workspace.md, agents.md]
      - About: [comparison.md, guarantees.md, performance.md, statistics.md, architecture.md]
