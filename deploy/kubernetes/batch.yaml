# A folder of video in S3 to Parquet in S3, on spot GPUs that are rented only while there is work. See docs/deploy.md.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: batch, namespace: lookonce}
spec:
  entrypoint: >-
    lookonce run s3://your-bucket/videos/ --output s3://your-bucket/events --job batch
    --ray-address auto --device cuda --max-devices 16
  backoffLimit: 5 # each retry gets a new cluster, and resumes by --job
  submissionMode: SidecarMode # in the head's pod, so off spot nodes
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600 # time to read the summary in the head's log
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 60
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # it runs the driver, and gets no frames
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          restartPolicy: Never
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms: # not a spot node, by each provider's label
                  - matchExpressions:
                      - {key: cloud.google.com/gke-spot, operator: DoesNotExist}
                      - {key: cloud.google.com/gke-preemptible, operator: DoesNotExist}
                      - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                      - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                      - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
          securityContext: &not-root
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: &image registry.example/lookonce:cuda
              env:
                - name: EVENTS_PASSWORD # KubeRay has its own use for REDIS_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: redis, key: password}
                - {name: LOOKONCE_REDIS, value: "redis://:$(EVENTS_PASSWORD)@redis:6379"}
                - {name: LOOKONCE_METRICS_HOST, value: 0.0.0.0}
              envFrom: &s3 # or give both kinds of pod a serviceAccountName that has the access
                - secretRef: {name: s3, optional: true}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: lookonce, containerPort: 9464}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
              securityContext: *unprivileged
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            automountServiceAccountToken: false
            affinity: # remove this to use any node with a GPU
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:
                    - matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
                    - matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}]
                    - matchExpressions: [{key: cloud.google.com/gke-spot, operator: In, values: ["true"]}]
                    - matchExpressions: [{key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}]
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
              - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
            securityContext: *not-root
            containers:
              - name: worker
                image: *image
                envFrom: *s3
                resources:
                  requests: {cpu: "6", memory: 24Gi}
                  limits: {memory: 24Gi, nvidia.com/gpu: 1}
                securityContext: *unprivileged
