from fetchcache.cli import main

main()
