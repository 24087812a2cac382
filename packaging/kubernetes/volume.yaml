# Holds the tasks, and all that the shards write. Its storage class must let every node mount it, and support flock.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dsh-batch
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
