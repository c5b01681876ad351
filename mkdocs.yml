site_name: pyg_spectral
theme:
  name: material
  font: false
nav:
  - index.md
  - theory.md
  - migrating.md
  - graphs.md
  - filters.md
  - laplacians.md
  - eigenbases.md
  - large-graphs.md
  - devices.md
  - performance.md
  - results.md
  - reference.md
  - contributing.md
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.superfences
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            merge_init_into_class: true
            docstring_options:
              warnings: false
