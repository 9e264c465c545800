# The coordinator's volume, and a pod for the commands that come before a run.
# tada-data is your own claim, with the source images.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tada-coordinator
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: tada-coordinator-setup
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch  # The default would make the keys group-readable.
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: coordinator
      image: tada:cpu
      command: [sleep, infinity]
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {memory: 16Gi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: home, mountPath: /var/lib/tada}
        - {name: tmp, mountPath: /tmp}
        - {name: data, mountPath: /data, readOnly: true}
  volumes:
    - {name: home, persistentVolumeClaim: {claimName: tada-coordinator}}
    - {name: tmp, emptyDir: {}}
    - {name: data, persistentVolumeClaim: {claimName: tada-data, readOnly: true}}
