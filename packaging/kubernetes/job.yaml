# Runs /data/tasks.jsonl in shards, a pod for each. A pod that is lost is replaced, and goes on where it stopped.
apiVersion: batch/v1
kind: Job
metadata:
  name: dsh-batch
spec:
  completionMode: Indexed
  # The number of shards. SHARDS below must be the same.
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 3
  # A shard's folder takes one process at a time.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      # Some tasks failed, or a budget is spent. Another pod would find the same.
      - action: FailIndex
        onExitCodes: {containerName: dsh, operator: In, values: [2, 3]}
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # Otherwise each mount would open the private logs to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dsh
          image: dshd
          imagePullPolicy: IfNotPresent
          args:
            - batch
            - /data/tasks.jsonl
            - --output=/data/out
            - --shard=$(SHARD)/$(SHARDS)
            - --jobs=8
            - --budget=steps=200,time=1h
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: SHARDS, value: "4"}
            # On the volume, since an interrupted task goes on from its log. SQLite must not be shared among nodes.
            - {name: DSH_HOME, value: /data/homes/$(SHARD)}
          envFrom:
            # The model's key, such as DEEPSEEK_API_KEY.
            - secretRef: {name: dsh-keys}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: dsh-batch}
