"""Khondoker et al.'s simulation study (PMC5081132)."""
