site_name: a2a-receipts
use_directory_urls: false
strict: true
hooks: [tools/site_pages.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The site fetches nothing from other hosts.
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.superfences

nav:
  - README.md
  - docs/tutorial.md
  - Guides:
      - docs/guides/frameworks.md
      - docs/guides/proxy.md
      - docs/guides/check-replies.md
      - docs/guides/production.md
      - docs/guides/approval.md
      - docs/guides/disputes.md
      - docs/guides/resolver.md
  - docs/troubleshooting.md
  - Explanation:
      - docs/explanation/how-it-works.md
      - docs/explanation/threat-model.md
      - docs/explanation/architecture.md
      - docs/explanation/glossary.md
  - Reference:
      - docs/reference/index.md
      - docs/reference/commands.md
      - docs/reference/settings.md
      - docs/reference/api.md
      - docs/reference/reasons.md
      - docs/reference/limits.md
      - docs/reference/telemetry.md
      - docs/reference/agents.md
      - docs/reference/proxy.md
      - docs/reference/clients.md
      - docs/reference/verifying.md
      - docs/reference/files.md
      - docs/reference/resolvers.md
      - docs/reference/keys.md
      - docs/reference/ledger.md
      - docs/reference/gate.md
      - docs/reference/desk.md
      - docs/reference/deployment.md
      - docs/reference/upgrading.md
      - docs/reference/performance.md
      - docs/reference/receipt-format.md
      - docs/reference/evidence-format.md
      - docs/reference/seal-format.md
  - CONTRIBUTING.md
  - SECURITY.md
