-- ARGV: packed heads.
ring(ARGV[1])
return 1
