"""Mean PSNR and SSIM, file by file: skimage_score.py RESULTS TRUTH"""

import json
import os
import sys

import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

results, truths = sys.argv[1:]
psnr, ssim = [], []
for name in sorted(os.listdir(truths)):
    result = np.fromfile(os.path.join(results, name), np.float32)
    truth = np.fromfile(os.path.join(truths, name), np.float32)
    psnr.append(float(peak_signal_noise_ratio(truth, result, data_range=1)))
    ssim.append(float(structural_similarity(truth, result, data_range=1)))
print(json.dumps({"rows": len(psnr), "psnr": np.mean(psnr), "ssim": np.mean(ssim)}))
