repos:
  - repo: local
    hooks:
      - id: lint
        name: Ruff, mypy and the import contract
        entry: make lint
        language: system
        types: [python]
        pass_filenames: false
