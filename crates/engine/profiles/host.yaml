# nodedrift's own class, for machines that Karpenter cannot replace. Without an agent, any edit of `kubelet` is
# `NodeClassDrift`.
group: nodedrift.dev
kind: HostNodeClass
ignore: [nodeSelector, kubernetesVersion, image]
sets: [kubelet.allowedUnsafeSysctls]
durations: [kubelet.cpuCfsQuotaPeriod]
# No field of ours takes free text.
harmless: [kubelet.*, nodeSelector.matchExpressions, nodeSelector.matchLabels.*]
live: HostKubelet
kubernetesVersion:
  pin: kubernetesVersion
image:
  format: Azure
  pin: image.version
  gallery: image.id
