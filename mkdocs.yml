site_name: pyg_spectral
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
nav:
  - Home: index.md
  - Tutorials:
      - tutorials/speed_up.py
      - tutorials/fourier_to_gcn.py
      - tutorials/design_a_filter.py
      - tutorials/meshes_and_direction.py
      - tutorials/scale_up.py
      - tutorials/gallery.py
  - Guides:
      - migrating.md
      - theory.md
      - graphs.md
      - filters.md
      - laplacians.md
      - eigenbases.md
      - large-graphs.md
      - devices.md
  - Measurements:
      - results.md
      - performance.md
  - reference.md
  - contributing.md
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
extra_css:
  - style.css
extra_javascript:
  - mathjax.js
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
plugins:
  - search
  - mkdocs-jupyter:
      include: ["tutorials/*.py"]
      execute: true
      allow_errors: false
      cache: false  # it would not notice a change to the package
      no_prompt: true
      include_source: true
      custom_mathjax_url: "data:,"  # the site loads its own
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
