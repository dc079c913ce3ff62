data:
  x$i: {loop: {i: 14}, shape: [768, 768], dtype: float32}
  y$i: {loop: {i: 14}, shape: [768, 768], dtype: float32}
tasks:
  - loop: 8
    tasks:
      - loop: {i: 14}
        tasks:
          - {codelet: diffuse, reads: [x$i, y$i], writes: [y$i]}
          - {codelet: settle, reads: [x$i, y$i], writes: [y$i]}
