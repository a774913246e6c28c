# One fit on its own Dask cluster, for the Dask operator. Set the image and the volume claim.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dsgp-fit
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: dsgp-data}
      containers:
        - name: fit
          image: &image dsgp:local
          # The operator sets DASK_SCHEDULER_ADDRESS, here and on the workers.
          command: [dsgp, fit, train.zarr, -o, model.dsgp, -m, "256", --checkpoint, checkpoint,
                    --wait-for-workers, "2", --wait-timeout, "600"]
          workingDir: /data
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
  cluster:
    spec:
      worker:
        replicas: 2
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              command: [dask, worker, --name, $(DASK_WORKER_NAME), --host, $(POD_IP),
                        --nthreads, "4", --memory-limit, 4GiB, --dashboard-address, "127.0.0.1:0"]
              env: &address
                - name: POD_IP
                  valueFrom:
                    fieldRef: {fieldPath: status.podIP}
              volumeMounts: *mounts
              resources:
                requests: {cpu: "4", memory: 4Gi}
                limits: {memory: 4Gi}
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler, --host, $(POD_IP), --port, "8786",
                        --dashboard-address, "127.0.0.1:0"]
              env: *address
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: dsgp-fit, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
---
# Whoever reaches a scheduler or a worker can run code on it: admit only this job's own pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dsgp-fit
spec:
  podSelector: &own
    matchLabels: {dask.org/cluster-name: dsgp-fit}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *own
