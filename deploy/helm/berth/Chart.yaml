apiVersion: v2
name: berth
description: Size-limited disks, local drives, NFS shares and FlexVolume drivers, as one CSI driver
type: application
version: 0.0.0
appVersion: dev
kubeVersion: ">=1.32.0-0"
