# Cameras on GPUs, until the RayJob is deleted. See docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata: {name: cameras, namespace: lookonce}
data:
  # The running job follows edits to the cameras here. Their passwords go in the Secret "cameras".
  cameras.toml: |
    [sources.gate]
    url = "rtsp://viewer:${GATE_PASSWORD}@gate.example/stream1"
    fps = 5
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: cameras, namespace: lookonce}
spec:
  entrypoint: lookonce run --config /etc/lookonce/cameras.toml --ray-address auto --device cuda
  backoffLimit: 1000000 # in effect for ever; each retry gets a new cluster
  submissionMode: SidecarMode # in the head's pod, so off spot nodes
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # it runs the driver, and gets no frames
      template:
        metadata: &not-evicted
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          affinity: &not-spot
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms: # by each provider's label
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
              envFrom:
                - secretRef: {name: cameras}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: lookonce, containerPort: 9464}
              # A driver that is stuck or gone ends the head, which brings a retry. Readiness stays KubeRay's check
              # of Ray, as both probes do on workers: /readyz waits for the workers, and they wait for the head.
              livenessProbe:
                httpGet: {path: /healthz, port: lookonce}
                initialDelaySeconds: 300
                periodSeconds: 15
                timeoutSeconds: 5
                failureThreshold: 8
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
              securityContext: &unprivileged
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts: # with subPath, edits would never arrive
                - {name: cameras, mountPath: /etc/lookonce, readOnly: true}
          volumes:
            - name: cameras
              configMap: {name: cameras}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 16
        rayStartParams: {}
        template:
          metadata: *not-evicted
          spec:
            restartPolicy: Never
            automountServiceAccountToken: false
            affinity: *not-spot # what a camera sees while its node is replaced is gone
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            securityContext: *not-root
            containers:
              - name: worker
                image: *image
                resources:
                  requests: {cpu: "6", memory: 24Gi}
                  limits: {memory: 24Gi, nvidia.com/gpu: 1}
                securityContext: *unprivileged
