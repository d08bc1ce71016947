"""Mask R-CNN (He et al., 2017) with mask scoring (Huang et al., 2019)."""
