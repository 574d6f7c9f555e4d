large_files:
- path: models/model.onnx
  url: ''
  hash_val: be806bcb0595de23cb0ce81db6a44a69b2576ef9c799cc580dc151d3bc426223
  hash_type: sha256
- path: models/model.pt
  url: ''
  hash_val: ef76dc3d3e10ef162e8c629afd343d263b6b607090465ee389e2e609ed443404
  hash_type: sha256
- path: models/model.ts
  url: ''
  hash_val: 2eac5b469b8bd968f42f175e03e6aee45dbd7f23ad5ee50a8300bf4a25d03f62
  hash_type: sha256
