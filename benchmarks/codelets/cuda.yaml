platform: platform.yaml
workload: {trace: cuda.graph.yaml}
codelets:
  diffuse: {cpu: kernels.py:diffuse, gpu: kernels.cu:diffuse}
  settle: {cpu: kernels.py:settle, gpu: kernels.cu:settle}
