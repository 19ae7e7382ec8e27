# For `ovtr prepare embeddings`: the encoders of a hub model, such as OWLv2, CLIP or SigLIP.
text_encoder = dict(type="HubTextEncoder", name="google/owlvit-base-patch32")
image_encoder = dict(type="HubImageEncoder", name="google/owlvit-base-patch32")
