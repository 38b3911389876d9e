# Any replica may come to write the archive, so its file system must share `flock` between nodes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bsiwatch-archive
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
