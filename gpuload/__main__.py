from gpuload._cli import main

main()
