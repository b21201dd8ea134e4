apiVersion: v2
name: nodedrift
description: Finds, explains and cures drift of Kubernetes nodes
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [karpenter, nodes, drift]
annotations:
  artifacthub.io/license: Apache-2.0
