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
  - Start:
      - Overview and install: index.md
      - tutorial.md
      - concepts.md
      - comparison.md
  - Guides:
      - The four core uses: [deploying.md, lookup.md, migrations.md, sql.md]
      - Change prompts: [changing.md, variants.md, console.md, review.md, git.md]
      - In your application: [replies.md, frameworks.md, testing.md, context.md]
      - Try and measure: [models.md, evaluation.md, usage.md, calls.md, cost.md, agents.md]
      - Move in: [hard-coded-prompts.md, langfuse.md, moving-in.md]
      - Operate: [postgres.md, operations.md, server.md]
  - Reference:
      - Writing prompts: [language.md, scene-files.md, packs.md]
      - Interfaces: [commands.md, api.md, schema.md]
      - Rules and formats: [guard.md, payloads.md, workspace.md, cases.md, agent-rules.md, formats.md]
  - About:
      - guarantees.md
      - performance.md
      - architecture.md
