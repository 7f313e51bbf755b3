"""What every page is made with: the visit, forms, templates and receipts. No page is defined here."""
