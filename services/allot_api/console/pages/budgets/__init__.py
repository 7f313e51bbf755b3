"""The pages that show and edit the budgets, and what they have used, asked for and booked."""
