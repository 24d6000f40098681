"""What people write in place of lookonce. Each is a program that takes a `Task`, and goes from video files to Redis."""
