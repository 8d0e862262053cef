# A Ray cluster for Confucius on Kubernetes. It has not been run. See docs/ray.md.
#
# IMAGE is rayproject/ray:2.61.0-py312 with confucius-agent[ray] installed. Each worker pod has a Docker engine as a
# privileged sidecar. The engine mounts files from the cache, so both containers see that folder at the same path.
#
#   kubectl exec -it HEAD_POD -- confucius run verified --model anthropic/NAME --out /runs/a --ray auto
#
# Raise `replicas` during a run to add nodes.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: confucius}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        containers:
          - name: ray
            image: IMAGE
            resources: {requests: {cpu: 8, memory: 32Gi}, limits: {cpu: 8, memory: 32Gi}}
            volumeMounts: [{name: runs, mountPath: /runs}]
        securityContext: {fsGroup: 100}
        volumes: [{name: runs, persistentVolumeClaim: {claimName: runs}}]
  workerGroupSpecs:
    - groupName: rollouts
      replicas: 4
      minReplicas: 0
      maxReplicas: 160
      rayStartParams: {resources: '"{\"confucius\": 64}"'}
      template:
        spec:
          containers:
            - name: ray
              image: IMAGE
              env:
                - {name: DOCKER_HOST, value: "unix:///shared/docker.sock"}
                - {name: XDG_CACHE_HOME, value: /shared/cache}
                - {name: RAY_memory_monitor_refresh_ms, value: "0"}
              envFrom: [{secretRef: {name: model-keys}}]
              resources: {requests: {cpu: 2, memory: 4Gi}, limits: {cpu: 2, memory: 4Gi}}
              volumeMounts:
                - {name: shared, mountPath: /shared}
                - {name: images, mountPath: /var/lib/docker, readOnly: true}   # for --min-free-disk
            - name: docker
              image: docker:dind
              args: [dockerd, --host=unix:///shared/docker.sock, --group=100]   # the group of Ray's user
              securityContext: {privileged: true}
              resources: {requests: {cpu: 30, memory: 120Gi}}
              volumeMounts: [{name: shared, mountPath: /shared}, {name: images, mountPath: /var/lib/docker}]
          volumes: [{name: shared, emptyDir: {}}, {name: images, emptyDir: {}}]
