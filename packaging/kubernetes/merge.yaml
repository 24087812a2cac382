# Gathers the shards into /data/out/results.jsonl and /data/out/logs, and makes their sessions those of /data/homes/all.
apiVersion: batch/v1
kind: Job
metadata:
  name: dsh-batch-merge
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dsh
          image: dshd
          imagePullPolicy: IfNotPresent
          args: [batch, /data/tasks.jsonl, --output=/data/out, --merge, --import]
          env:
            - {name: DSH_HOME, value: /data/homes/all}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: dsh-batch}
