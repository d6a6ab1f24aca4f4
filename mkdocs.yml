# The manual as a site. After `pip install ".[plot]" --group docs`, run `mkdocs serve` or `mkdocs build --strict`.
site_name: tossup
site_description: Bayesian A/B tests, decisions, bandits and inference
site_dir: build/site
use_directory_urls: false # so that the built pages also open from disk

hooks:
  - docs/site/repository.py # adds index.md, changelog.md and source/
  - docs/site/reference.py # adds reference/, and its entries in the navigation
watch: [README.md, CHANGELOG.md]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: |
  /source/

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Experiments:
      - Comparing: comparing.md
      - Tables: tables.md
      - Event tables: events.md
      - Files: files.md
      - Pooling: pooling.md
      - Shipping: shipping.md
      - Decisions: decisions.md
      - Planning: planning.md
  - Bandits:
      - Bandit: bandit.md
      - Features: context.md
      - Sharing: sharing.md
      - Evaluation: evaluation.md
  - Models and tools:
      - Inference: inference.md
      - Sampling: sampling.md
      - Plots: plots.md
      - Migration: migration.md
  - API:
      - Overview: api.md
  - Background:
      - Methods: method.md
      - Performance: performance.md
      - Every call's speed: surface.md
      - Limits: limits.md
      - Changelog: changelog.md
  - Development:
      - Architecture: architecture.md
      - Protocol: protocol.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the system's fonts, so that nothing loads from another host
  icon:
    logo: material/chart-bell-curve
  features: [navigation.sections, navigation.footer, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: indigo
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: indigo
extra_css: [site/style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # anchors as GitHub makes them

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true # some methods are compiled, and some docstrings are made at import
            extensions: [docs/site/members.py]
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            line_length: 100
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
