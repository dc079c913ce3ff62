data:
  x$i: {loop: {i: 10}, shape: [1152, 1152], dtype: float32}
  y$i: {loop: {i: 10}, shape: [1152, 1152], dtype: float32}
tasks:
  - loop: 3
    tasks:
      - loop: {i: 10}
        tasks:
          - {codelet: dense, reads: [x$i, y$i], writes: [y$i]}
          - {codelet: softmax, reads: [x$i, y$i], writes: [y$i]}
          - {codelet: momentum, reads: [x$i, y$i], writes: [y$i]}
