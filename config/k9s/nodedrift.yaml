# Copy this into k9s's plugins directory. On Linux that is ~/.config/k9s/plugins. It needs `kubectl drift`, and uses k9s's
# context but not its --as. Shift-E explains, and on a policy Shift-P pauses and Shift-R resumes.
#
# k9s pastes its variables into the arguments as they are, so none of them is in the shell's script. The script is there
# to keep the output, or the error, on the screen.
plugins:
  nodedrift-explain:
    shortCut: Shift-E
    description: Explain drift
    scopes: [nodes, nodeclaims, nodepools, driftpolicies]
    command: sh
    args:
      - -c
      - &show env "$@"; printf '\nPress Enter to return to k9s. '; read -r _
      - sh
      - KUBECONFIG=$KUBECONFIG
      - kubectl
      - drift
      - explain
      - --context=$CONTEXT
      - $RESOURCE_NAME/$NAME
  nodedrift-pause:
    shortCut: Shift-P
    description: Pause rollout
    scopes: [driftpolicies]
    dangerous: true
    confirm: true
    command: sh
    args: [-c, *show, sh, KUBECONFIG=$KUBECONFIG, kubectl, drift, pause, --context=$CONTEXT, --reason=from k9s, $NAME]
  nodedrift-resume:
    shortCut: Shift-R
    description: Resume rollout
    scopes: [driftpolicies]
    dangerous: true
    confirm: true
    command: sh
    args: [-c, *show, sh, KUBECONFIG=$KUBECONFIG, kubectl, drift, resume, --context=$CONTEXT, $NAME]
