"""Classification of intent from the opening window of a contact, with one label per window."""
