data:
  x$i: {loop: {i: 12}, shape: [320, 320], dtype: float32}
  y$i: {loop: {i: 12}, shape: [320, 320], dtype: float32}
tasks:
  - loop: 10
    tasks:
      - loop: {i: 12}
        tasks:
          - {codelet: dense, reads: [x$i, y$i], writes: [y$i]}
          - {codelet: softmax, reads: [x$i, y$i], writes: [y$i]}
          - {codelet: momentum, reads: [x$i, y$i], writes: [y$i]}
