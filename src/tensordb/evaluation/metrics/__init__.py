"""Metrics, written as steps are: ``top1``, ``psnr(peak=255)``, ``miou(classes=19, ignore=-1)``."""
