"""`confucius tune`: searching for better settings, and testing the best once on tasks that the search never met."""
