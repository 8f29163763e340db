package results

// Format1Subject lets a test store output as format 1 did.
var Format1Subject = format1Subject
