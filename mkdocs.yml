site_name: lindley
theme: readthedocs
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start: index.md
  - Tasks:
      - Compare two models: compare.md
      - Noise, clusters and time: noise.md
      - Experiments and mixed models: experiments.md
      - Binary, count and survival outcomes: families.md
      - Is it a straight line?: smooth.md
      - Choose and average models: selection.md
      - Pipelines: pipelines.md
      - Plan a study: planning.md
      - t-tests and published statistics: recipes.md
      - Command line: command-line.md
      - Coming from R: from-r.md
  - Understanding:
      - Bayes factors and priors: priors.md
      - Assumptions and limits: limits.md
      - The theory as tools: theory.md
      - The papers: papers.md
      - Method: method.md
  - Reference:
      - API: api.md
      - Accuracy: accuracy.md
      - Speed: speed.md
      - Architecture: architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
            show_root_heading: true
            show_source: false
            members_order: alphabetical
