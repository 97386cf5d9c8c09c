-- ARGV: this release's layout. Returns the namespace's layout.
call('HSETNX', VERSION, 'layout', ARGV[1])
return call('HGET', VERSION, 'layout')
