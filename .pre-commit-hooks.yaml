# Scene names and includes depend on the folder, so the hook is given folders, not changed files.
- id: scenebook-check
  name: Check scene files
  description: Find errors and likely slips in folders of scenebook prompts.
  entry: scenebook check
  language: python
  args: [prompts]
  pass_filenames: false
  always_run: true
