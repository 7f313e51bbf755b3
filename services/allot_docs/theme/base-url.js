// The search script of MkDocs reads this. It has a file of its own because the security policy allows no inline script.
var base_url = ".";
