"""How easily an owner can copy a served policy, after chapter 5 of D. Han's dissertation (Oklahoma, 2024)."""
