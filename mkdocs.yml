site_name: jaxdaw
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: examples/
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: true
            show_bases: false
            show_signature_annotations: true
            separate_signature: true
            members_order: source
            filters: ["!^_", "^__call__$"]
nav:
  - Home: index.md
  - Using it:
      - getting-started.md
      - usage.md
      - environments.md
      - own-environment.md
      - scales.md
      - tracking.md
      - limits.md
      - scenarios.md
      - compatibility.md
      - run-folder.md
      - studies.md
      - paper.md
      - deciding.md
      - stress.md
      - plant-logs.md
      - simulator.md
      - verdict.md
      - fallback.md
      - export.md
      - coming-from.md
  - Methods: [dqn.md, pqn.md, ppo.md, sac.md, pid.md, trees.md, memory.md, r2d2.md, tandem.md, losses.md, logs.md]
  - Measurements: [results.md, performance.md]
  - Reference: [api.md, settings.md, changelog.md]
  - Contributing: [extending.md, architecture.md]
