Collections:
  - Name: OVTR
    Metadata:
      Architecture: [Transformer, Track queries]
    Paper:
      Title: "OVTR: End-to-End Open-Vocabulary Multiple Object Tracking with Transformer"
      URL: https://arxiv.org/abs/2503.10616
    README: docs/ovtr.md
  - Name: OVTrack
    Metadata:
      Architecture: [OWL-ViT, Bi-softmax association]
    README: docs/models.md
  - Name: GOVTracker
    Metadata:
      Architecture: [FlanT5, Bi-softmax association]
    README: docs/govtracker.md
  - Name: Tracking by detection
    README: docs/parts.md

Models:
  - Name: ovtr_owlvit
    In Collection: Tracking by detection
    Config: configs/ovtr_owlvit.py
    Metadata:
      Training Data: COCO
    Weights: projects/ovtr/weights/ovtr_owlvit.safetensors
  - Name: ovtr_r50_lvis
    In Collection: OVTR
    Config: configs/ovtr_r50_lvis.py
    Metadata:
      Training Data: LVIS v1
    Results:  # the paper's, not reproduced
      - Task: Open-Vocabulary Multiple Object Tracking
        Dataset: TAO validation
        Metrics:
          TETA base: 36.6
          TETA novel: 31.4
    Weights: https://drive.google.com/file/d/10GKAIBxAseTiXnJXV1MnxnJBTmOHVFh5/view
  - Name: ovtr_lite_r50_lvis
    In Collection: OVTR
    Config: configs/ovtr_lite_r50_lvis.py
    Metadata:
      Training Data: LVIS v1
    Results:  # the paper's, not reproduced
      - Task: Open-Vocabulary Multiple Object Tracking
        Dataset: TAO validation
        Metrics:
          TETA base: 35.6
          TETA novel: 30.1
    Weights: https://drive.google.com/file/d/1x6DciXsRIOzT24typcuryqmtdVJKnXZI/view
  - Name: ovtr_r50_lvis_pretrain
    In Collection: OVTR
    Config: configs/ovtr_r50_lvis_pretrain.py
    Metadata:
      Training Data: LVIS v1
    Weights: https://drive.google.com/file/d/1x5RQ5m6XlLYB_iOPDnbeEKSYQeT4HVwo/view
  - Name: ovtr_r50_lvis_paper
    In Collection: OVTR
    Config: configs/ovtr_r50_lvis_paper.py
    Metadata:
      Training Data: LVIS v1
  - Name: ovtrack_owlvit
    In Collection: OVTrack
    Config: configs/ovtrack_owlvit.py
  - Name: ovtrack_owlv2
    In Collection: OVTrack
    Config: configs/ovtrack_owlv2.py
  - Name: govtracker_owlvit
    In Collection: GOVTracker
    Config: configs/govtracker_owlvit.py
    Metadata:
      Training Data: COCO, WordNet
    Weights: projects/ovtr/weights/govtracker_owlvit.safetensors
  - Name: govtracker_swin_t
    In Collection: GOVTracker
    Config: configs/govtracker_swin_t.py
    Metadata:
      Training Data: LVIS v1
  - Name: govtracker_swin_l
    In Collection: GOVTracker
    Config: configs/govtracker_swin_l.py
    Metadata:
      Training Data: LVIS v1
  - Name: by_detection/detr_bytetrack
    In Collection: Tracking by detection
    Config: configs/by_detection/detr_bytetrack.py
  - Name: by_detection/detr_queries
    In Collection: Tracking by detection
    Config: configs/by_detection/detr_queries.py
  - Name: by_detection/faster_rcnn_ocsort
    In Collection: Tracking by detection
    Config: configs/by_detection/faster_rcnn_ocsort.py
  - Name: by_detection/grounding_dino_queries
    In Collection: Tracking by detection
    Config: configs/by_detection/grounding_dino_queries.py
  - Name: by_detection/owlv2_association
    In Collection: Tracking by detection
    Config: configs/by_detection/owlv2_association.py
  - Name: by_detection/owlvit_quasi_dense
    In Collection: Tracking by detection
    Config: configs/by_detection/owlvit_quasi_dense.py
  - Name: by_detection/public_queries
    In Collection: Tracking by detection
    Config: configs/by_detection/public_queries.py
  - Name: by_detection/rtmdet_queries
    In Collection: Tracking by detection
    Config: configs/by_detection/rtmdet_queries.py
