import os

rocm_path = os.environ.get("ROCM_PATH")
rocm_path = "/opt/rocm/"
