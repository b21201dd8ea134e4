# Says on each pull request which nodes it would drift, in one comment that it keeps up to date. With the label
# try-nodes, it also proves the edit on a throwaway node, and says in a second comment how that went.
# Copy it to .github/workflows/ in the repository that has your NodePools. docs/gitops.md says what it needs.
name: Node drift

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
    paths: ["karpenter/**"]

env:
  MANIFESTS: karpenter

permissions:
  contents: read
  pull-requests: write

jobs:
  drift:
    # A fork's pull request gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    strategy:
      fail-fast: false
      matrix:
        # A trial costs money, so another label being added does not repeat it.
        command: >-
          ${{ fromJSON(contains(github.event.pull_request.labels.*.name, 'try-nodes')
          && (github.event.action != 'labeled' || github.event.label.name == 'try-nodes')
          && '["plan", "try"]' || '["plan"]') }}
    # Its own NODEDRIFT_KUBECONFIG has the rights for a trial. Give it required reviewers.
    environment: ${{ matrix.command == 'try' && 'node-trial' || '' }}
    # An older run must not overwrite a newer one's comment. A trial is left to end, so that it removes what it made.
    concurrency:
      group: nodedrift-${{ matrix.command }}-${{ github.event.pull_request.number }}
      cancel-in-progress: ${{ matrix.command != 'try' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      COMMAND: ${{ matrix.command }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - name: Install nodedrift
        env:
          GH_TOKEN: ${{ github.token }}
          SOURCE: ${{ vars.NODEDRIFT_REPOSITORY }}
          VERSION: ${{ vars.NODEDRIFT_VERSION }}
        run: |
          : "${SOURCE:?set the variable NODEDRIFT_REPOSITORY}" "${VERSION:?set the variable NODEDRIFT_VERSION}"
          cd "$RUNNER_TEMP"
          name=nodedrift-${VERSION#v}-linux-amd64
          gh release download "v${VERSION#v}" --repo "$SOURCE" --pattern "$name.tar.gz" --pattern SHA256SUMS
          sha256sum --check --ignore-missing SHA256SUMS
          tar -xzf "$name.tar.gz"
          echo "$RUNNER_TEMP/$name" >>"$GITHUB_PATH"

      - name: Run
        env:
          CLUSTER: ${{ secrets.NODEDRIFT_KUBECONFIG }}
        run: |
          export KUBECONFIG=$RUNNER_TEMP/kubeconfig
          (umask 077 && echo "${CLUSTER:?set the secret NODEDRIFT_KUBECONFIG}" >"$KUBECONFIG")
          trap 'cat "$RUNNER_TEMP/answer.md" >>"$GITHUB_STEP_SUMMARY"' EXIT
          if [[ $COMMAND == try ]]; then
            nodedrift try -R -f "$MANIFESTS" --yes -o markdown >"$RUNNER_TEMP/answer.md"
          else
            # 1 means that a node would drift, which is for the reviewer to judge.
            nodedrift plan -R -f "$MANIFESTS" -o markdown >"$RUNNER_TEMP/answer.md" || [[ $? == 1 ]]
          fi

      # Also after a failure, so that an earlier commit's answer does not stand.
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
          MARKER: <!-- nodedrift ${{ matrix.command }} -->
        run: |
          cd "$RUNNER_TEMP"
          {
            echo "$MARKER"
            if [[ ! -s answer.md ]]; then
              echo "**nodedrift $COMMAND gave no answer.** The run's log says why."
            elif (($(wc -c <answer.md) > 60000)); then
              # GitHub takes 65,536 characters.
              head -c 60000 answer.md | sed '$d'
              printf "\nThe rest is in the run's summary.\n"
            else
              cat answer.md
            fi
            printf '\nFor %s, from [this run](%s).\n' "$COMMIT" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          } >comment.md

          issues=repos/$GITHUB_REPOSITORY/issues
          id=$(gh api --paginate "$issues/$NUMBER/comments" \
            --jq '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARKER))) | .id' | tail -1)
          if [[ -n $id ]]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field body=@comment.md
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@comment.md
          fi
