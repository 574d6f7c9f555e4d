large_files:
- path: models/model.onnx
  url: ''
  hash_val: e172363a6098d73ca470c47296087e2c5f434c29f1691199874bad4979dbe443
  hash_type: sha256
- path: models/model.pt
  url: ''
  hash_val: c866e6b47896a4f9d19456c66a7c93244332605e93dbb1f7097777967fa3afd8
  hash_type: sha256
- path: models/model.ts
  url: ''
  hash_val: df9ff5ef50969511f28bb93b7ef453f7b0c412c21432dbee7a3037b75bd76a9a
  hash_type: sha256
