"""Task planning: derives a rig's steps from an OWL ontology."""
