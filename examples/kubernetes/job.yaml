# Four runners, each with a quarter of the episodes. Apply rbac.yaml first.
#
# The volume `unirun` holds the Linux binary, config.yaml and the dataset, and stores the results.
# The secret `unirun` holds OPENAI_BASE_URL and OPENAI_API_KEY. A runner that dies is restarted
# with the same index, and resumes its shard.
apiVersion: batch/v1
kind: Job
metadata:
  name: unirun
spec:
  completionMode: Indexed
  completions: 4 # the 4 in --shard
  parallelism: 4
  backoffLimitPerIndex: 5
  # Two runners can't share a run directory.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      # Do not restart after an invalid config or a failed gate: the result would be the same.
      - action: FailIndex
        onExitCodes: {operator: In, values: [1, 2]}
  template:
    spec:
      serviceAccountName: unirun
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      containers:
        - name: runner
          image: python:3.12-slim # any image with CA certificates
          workingDir: /data
          command: [/data/unirun, run, --config, config.yaml]
          args:
            - --set=sandbox.provider=kubernetes
            - --shard=$(JOB_COMPLETION_INDEX)/4
            - --out=runs/shard-$(JOB_COMPLETION_INDEX)
            - --concurrency=500
            - --start-concurrency=64
            - --grading-concurrency=500
          envFrom:
            - secretRef: {name: unirun}
          resources:
            requests: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: unirun} # ReadWriteMany
