# Somebody is at the page to answer, so the base rows stay as they are.
[]
