# A smoke job to copy into your task repository. Set CONFIG to your own config, and install unirun
# with `cargo install --locked --git URL unirun`, or unpack a release.
name: Smoke
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  CONFIG: configs/model.yaml

jobs:
  smoke:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install unirun
        run: cargo install --locked --path .
      - name: Allow native sandboxes
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Every reference solution gets full reward
        run: unirun run --config "$CONFIG" --agent oracle --out runs/oracle --min-reward 1
      - name: Every grader is sound
        run: unirun verify-grader --config "$CONFIG" --all
      # Set the repository's variables BASE_URL and MODEL, and its secret OPENAI_API_KEY.
      - name: The model solves at least half
        if: vars.BASE_URL != '' && github.event_name == 'push'
        env:
          BASE_URL: ${{ vars.BASE_URL }}
          MODEL: ${{ vars.MODEL }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          unirun run --config "$CONFIG" --base-url "$BASE_URL" --model "$MODEL"
          --out runs/model --min-reward 0.5

      - name: Write the job's summary
        if: ${{ !cancelled() && hashFiles('runs/*/summary.md') != '' }}
        run: cat runs/*/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Keep report.html, junit.xml and the episodes
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: runs
          path: runs
