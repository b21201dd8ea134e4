group: nodedrift.dev
kind: HostNodeClass
ignore: [nodeSelector, kubernetesVersion, image]
sets: [kubelet.allowedUnsafeSysctls]
durations: [kubelet.cpuCfsQuotaPeriod]
live: HostKubelet
kubernetesVersion:
  pin: kubernetesVersion
image:
  format: Azure
  pin: image.version
  gallery: image.id
