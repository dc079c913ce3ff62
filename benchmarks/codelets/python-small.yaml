platform: platform.yaml
workload: {trace: python-small.graph.yaml}
codelets:
  dense: {cpu: kernels.py:dense, gpu: kernels.py:dense}
  softmax: {cpu: kernels.py:softmax, gpu: kernels.py:softmax}
  momentum: {cpu: kernels.py:momentum, gpu: kernels.py:momentum}
