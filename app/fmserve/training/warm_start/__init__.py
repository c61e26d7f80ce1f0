"""What `train --init` takes over from the previous model, and how much of that it keeps."""
